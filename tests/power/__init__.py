"""Simulated BMCs, PDUs, thermometers and UPSes, and the tests of the drivers against them."""
