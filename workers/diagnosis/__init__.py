"""Why a build differs: the factor, the pass, the seeds that pin it, and the fault it resembles."""
