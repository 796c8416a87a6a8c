import controller.allocator.policy.adaptive  # noqa: F401  # before numpy, which it keeps to one thread
