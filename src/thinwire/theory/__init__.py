"""From the constants of a problem and of the parts to certified steps and bounds."""
