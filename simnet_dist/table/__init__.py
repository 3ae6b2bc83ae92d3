"""Tables: their columns and types, how they are read, and their encoded rows."""
