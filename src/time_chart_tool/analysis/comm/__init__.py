"""Collectives across ranks: matching, clocks, waiting, and the fast card against the slow one."""
