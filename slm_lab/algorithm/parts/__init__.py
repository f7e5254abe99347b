"""What algorithms hold and use. A part knows `Algorithm`, and no algorithm in particular."""
