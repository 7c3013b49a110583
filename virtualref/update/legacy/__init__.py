"""Completing the records that earlier releases wrote, where only a new scan supplies the facts."""
