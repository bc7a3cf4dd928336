"""A window that writes down what it receives. Its right half is red."""

import sys
import tkinter
from pathlib import Path


def note(text):
    with Path(sys.argv[1]).open("a", encoding="utf-8") as log:
        print(text, file=log)


root = tkinter.Tk()
root.title("Target window")
root.geometry("400x200+900+500")
entry, red = tkinter.Entry(root), tkinter.Frame(root, background="#ff0000")
entry.place(relwidth=0.5, relheight=1)
red.place(relx=0.5, relwidth=0.5, relheight=1)
red.bind("<Button-1>", lambda event: (entry.focus_force(), note(f"click {event.x} {event.y}")))
red.bind("<Button-5>", lambda event: note("scrolled down"))
red.bind("<MouseWheel>", lambda event: note("scrolled down" if event.delta < 0 else "scrolled up"))
entry.bind("<Return>", lambda event: note(f"entered {entry.get()}"))
entry.bind("<Control-s>", lambda event: note(f"saved {root.clipboard_get()}"))
root.wait_visibility()
root.update()
root.winfo_pointerxy()  # The answer comes once the display has drawn all that was sent before.
note("ready")
root.mainloop()
