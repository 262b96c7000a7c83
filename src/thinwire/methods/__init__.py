"""Methods from parts: estimator × exchange rule × compressor × server step × downlink."""
