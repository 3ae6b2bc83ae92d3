"""What every method builds on: the bases of estimators, models, stages and report sections."""
