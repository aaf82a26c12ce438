"""An ensemble of autoregressive mixture density networks, which learns dependencies between variables."""
