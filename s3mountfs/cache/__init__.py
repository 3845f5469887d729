"""Bytes of an object version by range: chunks, one fetch per chunk, memory and disk tiers."""
