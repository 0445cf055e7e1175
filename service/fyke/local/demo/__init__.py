"""`fyke demo`: a broker, a worker, and three scenes whose results are checked."""
