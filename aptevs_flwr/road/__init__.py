"""Mobility and channel: who is connected, and what each upload costs."""
