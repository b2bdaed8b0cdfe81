"""LoopNav's protocol."""
