{ global: refluent_compile_with_lapack; local: *; };
