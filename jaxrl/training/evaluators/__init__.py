"""What scores a stack's policies while it trains."""
