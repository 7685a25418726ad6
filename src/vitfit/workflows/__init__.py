"""What joins the stages: opening models, experiments, the gate and fit."""
