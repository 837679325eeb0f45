import threading

routing: threading.local
