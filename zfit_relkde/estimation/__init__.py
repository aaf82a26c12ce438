"""The estimation methods: functions from a sample and a configuration to a frozen estimate."""
