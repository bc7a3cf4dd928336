"""The engines behind `db_query`. They run in a child process."""
