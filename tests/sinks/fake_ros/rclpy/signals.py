from enum import Enum

SignalHandlerOptions = Enum("SignalHandlerOptions", ["NO", "SIGINT", "SIGTERM", "ALL"])
