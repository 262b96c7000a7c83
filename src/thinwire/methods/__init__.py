"""Methods from parts: estimator × exchange rule × compressor × optimizer × downlink."""
