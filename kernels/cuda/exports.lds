{ global: refluent_make_device; local: *; };
