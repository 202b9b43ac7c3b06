"""What users call: the Evaluator, the metric classes and the one-call functions."""
