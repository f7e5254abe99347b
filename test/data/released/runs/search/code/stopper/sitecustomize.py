
import signal, time
from slm_lab.experiment.session import LiveSession

def heartbeat(self, activity="evaluate", usual=LiveSession._heartbeat):
    if activity == "train" and (self.seat.trial, self.frame) >= (3, 50):
        signal.raise_signal(signal.SIGTERM)
        time.sleep(0.2)
    usual(self, activity)

LiveSession._heartbeat = heartbeat
