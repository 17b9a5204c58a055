"""Shape logic that both back ends share."""
