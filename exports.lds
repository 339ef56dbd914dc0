{ global: *8refluent*; local: *; };
