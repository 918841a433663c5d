from harness.pins.file import moving_pin as moving_pin
