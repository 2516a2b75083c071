import sys

from aptevs_flwr.cli import main

sys.exit(main())
