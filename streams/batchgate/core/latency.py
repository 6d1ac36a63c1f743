"""Learns `latency = fixed + per_weight * weight` from calls."""

_MEMORY = 0.98


class LatencyModel:
    """Least squares over samples that fade, so that it follows a destination that changes."""

    def __init__(self) -> None:
        self.samples = 0
        self.fixed = 0.0
        self.per_weight = 0.0
        self._heaviest = 0.0
        self._total = self._mean_weight = self._mean_seconds = self._variance = self._covariance = 0.0

    def predict(self, weight: float) -> float:
        return self.fixed + self.per_weight * weight

    def covers(self, weight: float) -> bool:
        """Whether calls of about this weight have been seen. Beyond them, a long call may only be a big one."""
        return self.samples >= 3 and weight <= 1.5 * self._heaviest

    def learn(self, weight: float, seconds: float, trust: float = 1.0) -> None:
        self.samples += 1
        self._heaviest = max(self._heaviest, weight)
        fade = 1 - (1 - _MEMORY) * trust
        self._total = self._total * fade + trust
        from_mean = weight - self._mean_weight
        self._mean_weight += from_mean * trust / self._total
        self._mean_seconds += (seconds - self._mean_seconds) * trust / self._total
        self._variance = self._variance * fade + trust * from_mean * (weight - self._mean_weight)
        self._covariance = self._covariance * fade + trust * from_mean * (seconds - self._mean_seconds)
        # While all batches weigh the same, the slope is noise, and the last good one stands.
        if self._variance > self._total * (0.05 * self._mean_weight) ** 2:
            self.per_weight = max(0.0, self._covariance / self._variance)
        if self._mean_weight:
            self.per_weight = min(self.per_weight, self._mean_seconds / self._mean_weight)
        self.fixed = self._mean_seconds - self.per_weight * self._mean_weight
