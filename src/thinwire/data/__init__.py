"""From files and arrays to data sets, and from a data set to clients."""
