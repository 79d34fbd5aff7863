"""`socklab doctor`: what each host can do, and what will disturb measurements on it. It changes nothing."""
