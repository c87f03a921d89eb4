"""How a model scores: preparation, the two kernels, enrolment and cohorts."""
