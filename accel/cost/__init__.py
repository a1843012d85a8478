"""What each kind of work costs, as pure functions of the hardware."""
