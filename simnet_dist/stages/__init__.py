"""Functions from run folder to run folder, and the pipeline that orders them."""
