"""Counters: numbers that a guest, its virtual machine monitor or the host keeps.

A user's text is parsed into a `Spec`, which selects `Counter`s from a `Provider`. Reading them
gives a `Reading`, and two or more readings give each counter's `CounterDelta`.
"""
