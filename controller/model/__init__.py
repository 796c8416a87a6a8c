"""The words that all parts share. Times named `_at` are seconds on `Clock`, unless they say otherwise."""
