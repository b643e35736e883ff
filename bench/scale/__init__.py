"""The simulation of a call on more cores than this machine has."""
