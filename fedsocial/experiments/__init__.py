"""Audits, sweeps, FeSoG's published protocol, and reports."""
