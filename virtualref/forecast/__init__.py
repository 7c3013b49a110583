"""Series that are made of forecasts, and the health of a feed."""
