"""Videos, folders and servers that the stream goes to."""
