"""The wiring. Every face starts runs, follows their events, answers their requests and cancels them here."""
