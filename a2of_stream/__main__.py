import sys

from a2of_stream.cli import main

sys.exit(main())
