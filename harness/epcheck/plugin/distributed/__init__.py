"""What epcheck adds to pytest-xdist: devices, hosts with no shared disk, and lost workers."""
