"""Studies: variants by environments by seeds."""

from slm_lab.experiment.study.launch import Study

__all__ = ["Study"]
