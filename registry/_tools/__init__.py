"""The command line and the pytest plugin. These import the rest, and nothing imports them."""
