"""When to run, retrain and alert. The decisions are made here, free of Dagster, and its sensors only ask for them."""
