"""Runs of our own making: simulation, sweeps over seeds and files, and the operation count."""
