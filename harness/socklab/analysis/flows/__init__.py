"""What flows that ran side by side did to each other."""
