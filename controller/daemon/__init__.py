"""The I/O around `step`: reader threads, the executor, the journal and the control socket."""
