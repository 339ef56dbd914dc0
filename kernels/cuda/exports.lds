{ global: refluent_make_device; refluent_open_exchange; local: *; };
