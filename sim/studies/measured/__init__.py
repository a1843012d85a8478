"""Tables of measured transfers: replaying them on the machine, and fitting hardware to them."""
