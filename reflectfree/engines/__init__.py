"""The removal algorithms: photos in, one Separation out, with no file or terminal I/O."""
