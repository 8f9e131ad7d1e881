"""A local world to run the fleet in: a real control plane and Redis, and a simulated AWS."""
